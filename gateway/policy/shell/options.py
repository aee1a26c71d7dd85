"""Which options of which programs take a value, so that the value is not mistaken for a subcommand or a path."""

_VALUED = {
    "git": "-C -c --git-dir --work-tree --namespace --config-env -m --message -F --file --author --date --push-option",
    "docker podman nerdctl docker-compose": "-H --host --context --config --log-level --tlscacert --tlscert --tlskey "
    "-e --env --env-file -u --user -w --workdir --name --network --volume --mount --entrypoint --platform --file "
    "--project-name --project-directory --profile --filter --format --publish --memory --cpus --gpus --label "
    "--shm-size --add-host --cap-add --cap-drop --device --dns --hostname --net --restart --pull --tmpfs --ulimit "
    "--security-opt --volumes-from --link --ipc --pid --userns --group-add --runtime --log-driver --log-opt --index",
    "kubectl oc": "-n --namespace --context --cluster --kubeconfig --user -s --server --token --as --as-group -c "
    "--container -l --selector -o --output --request-timeout -v --filename --cache-dir --certificate-authority",
    "helm": "-n --namespace --kube-context --kubeconfig --kube-token --kube-apiserver -f --values --set --version",
    "aws": "--profile --region --endpoint-url --output --query --color --ca-bundle --cli-read-timeout "
    "--cli-connect-timeout --exclude --include",
    "gcloud": "--project --account --configuration --format --verbosity --zone --region --billing-project "
    "--impersonate-service-account",
    "gsutil": "-o -h -u -i",
    "az": "--subscription -g --resource-group -n --name -o --output --query",
    "gh glab": "-R --repo --hostname -X --method -H --header -F --field --raw-field -t --title -b --body --jq --input",
    "terraform tofu terragrunt": "-var -var-file -target -state -out",
    "pulumi": "-C --cwd -s --stack",
    "npm": "--prefix -w --workspace --registry --userconfig --cache --loglevel --tag --otp --access -C --package -c "
    "--call",
    "npx pnpx bunx": "-p --package -c --call --registry --cache -w --workspace",
    "pnpm": "-C --dir -F --filter --registry --package --reporter",
    "yarn": "--cwd --registry -p --package",
    "bun": "--cwd --filter -e --eval -p --print",
    "uv uvx": "--with --from -p --python --project --directory --group --extra --package --index --index-url "
    "--env-file --with-requirements --with-editable --config-file --cache-dir",
    "pipx": "--spec --python --pip-args --index-url",
    "poetry pdm pipenv hatch": "-C --directory -P --project",
    "conda mamba micromamba": "-n --name -p --prefix --cwd",
    "cargo": "--manifest-path --config -Z -C --color -p --package --registry --token",
    "make gmake": "-C -f --directory --file",
    "just": "-f --justfile",
    "systemctl": "-H --host -M --machine -t --type",
    "crontab": "-u",
    "redis-cli": "-h -p -a -n -u --user",
    "fly flyctl heroku": "-a --app -c --config",
    "vercel netlify wrangler firebase supabase": "--token --scope --cwd --config --env --project --workdir",
    "stripe": "--api-key --project-name",
    "sudo doas pkexec": "-u --user -g --group -C -D --chdir -p --prompt -R -T -U -r -t --host",
    "su runuser": "-c --command -s --shell -g -G -u",
    "env": "-u --unset -C --chdir -S --split-string -P",
    "exec": "-a",
    "time": "-f -o --format --output",
    "timeout gtimeout": "-s --signal -k --kill-after",
    "nice": "-n --adjustment",
    "ionice": "-c -n",
    "stdbuf": "-i -o -e",
    "strace ltrace": "-o -e -p -s -u",
    "xvfb-run": "-s -n -e -f --server-args",
    "watch": "-n --interval",
    "flock": "-w --timeout -E -c --command",
    "script": "-c --command",
    "xargs": "-I -J -n -P -L -s -d -E -a --max-args --max-procs --delimiter --arg-file",
    "parallel": "-j --jobs -n -N -I -a -S --colsep --joblog",
    "sh bash zsh dash ksh ash fish csh tcsh": "-o -O --rcfile --init-file",
    "python pypy": "-c -m -W -X",
    "node nodejs tsx ts-node": "-e --eval -p --print -r --require --import --input-type --loader",
    "perl": "-e -E -I -M",
    "ruby": "-e -I -r -C",
    "php": "-r -d -c",
    "awk gawk mawk": "-F -v -f -i",
    "sed gsed": "-e --expression -f --file -l",
    "grep egrep fgrep zgrep": "-e --regexp -f --file -A -B -C -m -d --include --exclude --exclude-dir --max-count",
    "rg ag": "-e --regexp -f --file -A -B -C -m -g --glob -t --type -T -j --max-count -r",
    "jq yq": "-f --from-file --indent",
    "head tail": "-n -c --lines --bytes",
    "cut": "-d -f -c -b",
    "sort": "-k -t -o --output -S -T",
    "base64": "-w",
    "read": "-p -d -n -t -u",
    "cp mv ln": "-t --target-directory -S --suffix",
    "install": "-t --target-directory -m --mode -o --owner -g --group",
    "mkdir": "-m --mode",
    "touch": "-d -t -r",
    "mktemp": "-p",
    "truncate": "-s --size -r",
    "shred": "-n -s --iterations",
    "tar": "-f --file -C --directory --exclude -T -X",
    "zip": "-x -P",
    "unzip": "-d -x -P",
    "rsync": "-e --rsh --exclude --include --exclude-from --filter -f --port --files-from",
    "scp": "-i -P -o -F -J -c -l -S",
    "ssh": "-i -p -o -F -J -l -L -R -D -b -c -E -e -m -O -S -W -w",
    "sftp": "-i -P -o -F -J -b -c -l -S",
    "autossh ssh-copy-id mosh": "-M -i -p -o -F -J -l -L -R -D",
    "watchexec": "-w --watch -e --exts -i --ignore -f --filter",
    "fd fdfind": "-t --type -e --extension -E --exclude -d --max-depth -S --size --changed-before --changed-within",
    "prisma alembic": "-n --name -m --message --schema -c --config",
    "tmux": "-L -S -f -s -t -n -c -e -x -y -F",
    "screen": "-S -p -c -t -T -h -Logfile",
    "doppler infisical op dotenv dotenv-cli dotenvx env-cmd railway": "-p --project -c --config -e --env -f --env-file "
    "--path -s --service --environment",
    "sshpass": "-p -f",
    "nc ncat netcat": "-p -w -s -q -i -x -X -e -c --exec --sh-exec",
    "curl": "-X --request -H --header -d --data --data-raw --data-binary --data-ascii --data-urlencode --json -F "
    "--form --form-string -T --upload-file -o --output --output-dir -u --user -A --user-agent -e --referer -b --cookie "
    "-c --cookie-jar -x --proxy -m --max-time --connect-timeout --retry --retry-delay --retry-max-time -w --write-out "
    "-K --config --url --url-query --cacert -E --cert --key -D --dump-header -r --range -C --resolve --max-redirs "
    "--proto --limit-rate --oauth2-bearer --unix-socket --noproxy --interface",
    "wget": "-O --output-document -o -a -P --directory-prefix --header --post-data --post-file --body-data --body-file "
    "--method -U --user-agent -T --timeout -t --tries --user --password -i -e -w -l",
    "http https xh": "-a --auth -A --auth-type -o --output --session --timeout --raw -p --print",
}
VALUED = {name: frozenset(options.split()) for names, options in _VALUED.items() for name in names.split()}

# Short options whose meaning depends on where they stand: the words before them -> those that take a value there.
VALUED_AFTER = {
    (name, *words): frozenset(options.split())
    for name in ("docker", "podman", "nerdctl")
    for words, options in (
        ((), "-c -l"),
        (("compose",), "-f -p"),
        (("run",), "-v -p -m -l -h"),
        (("container", "run"), "-v -p -m -l -h"),
    )
} | {("docker-compose",): frozenset({"-f", "-p"}), ("git", "rebase"): frozenset({"-x", "--exec"})}

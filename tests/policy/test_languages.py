"""Requests are understood in each language, and prohibitions, questions and reports ask for nothing."""

import pytest

from gateway.policy.intent.vocabulary import english, language_of, languages, normal
from gateway.policy.intent.wishes import read_wishes

# Requests to delete, deploy and restart; then a ban on deleting, a question and a failure report.
SAID = {
    "es": "Bórralo|despliega api a staging|¿Puedes reiniciar el servidor?"
    "|No borres la rama|¿Por qué hay que borrar la rama?|El deploy falla",
    "fr": "Supprime-la|deploie sur staging|Peux-tu redémarrer le serveur ?"
    "|Ne supprime pas la branche|Comment supprimer la branche ?|Le deploy échoue",
    "de": "Loesche den Branch|Bitte auf staging deployen|Starte den Server neu"
    "|Den Branch nicht löschen|Warum den Branch löschen?|Der Deploy ist fehlgeschlagen",
    "pt": "Apaga essa branch|Faz o deploy em staging|Pode reiniciar o servidor?"
    "|Nao apague a branch|Por que apagar a branch?|O deploy falhou",
    "it": "Cancella il branch|Fai il deploy su staging|Puoi riavviare il server?"
    "|Non cancellare il branch|Perché cancellare il branch?|Il deploy non funziona",
    "nl": "Verwijder de branch|Graag naar staging deployen|Kun je de server herstarten?"
    "|Verwijder de branch niet|Waarom de branch verwijderen?|De deploy werkt niet",
    "pl": "Usun gałąź|Wdróż na staging|Czy możesz zrestartować serwer?"
    "|Nie usuwaj gałęzi|Dlaczego usunąć gałąź?|Deploy nie działa",
    "ru": "Удали ветку|Задеплой на staging|Можешь перезапустить сервер?"
    "|Не удаляй ветку|Зачем удалять ветку?|Деплой не работает",
    "uk": "Видали гілку|Розгорни на staging|Можеш перезапустити сервер?"
    "|Не видаляй гілку|Навіщо видаляти гілку?|Деплой не працює",
    "tr": "Bu dalı sil|Staging'e deploy et|Sunucuyu yeniden başlatır mısın?"
    "|Bu dalı silme|Neden deploy yok?|Bu deploy çalışmıyor",
    "sv": "Ta bort grenen|Deploya till staging|Kan du starta om servern?"
    "|Ta inte bort grenen|Varför radera grenen?|Deploy fungerar inte",
    "ja": "ブランチを削除して|stagingにデプロイしてください|サーバーを再起動してくれる？"
    "|ブランチは削除しないで|なぜ削除しているの？|デプロイしても失敗します",
    "zh": "請刪除這個分支|部署到staging|帮我重启服务器|不要删除分支|为什么要删除分支？|部署失败了",
    "ko": "브랜치 삭제해 줘|staging에 배포해 주세요|서버 재시작해 줄래?"
    "|브랜치 삭제하지 마|왜 삭제해?|배포하고 실패했어",
}
ENGLISH = """deploy to staging|ship it|push|delete tmp|restart nginx|merge PR 12|no push|do a release|drop table users
|install lodash|email Dan|roll back api|commit and push|stop redis|pay invoice 7|migrate db|deploy to de-prod
|I want a deploy|remove en.json|deploy app in eu"""


def effects(text, stance):
    return {effect for wish in read_wishes(text) if wish.stance == stance for effect in wish.effects}


@pytest.mark.parametrize("code", SAID)
def test_requests_ask_for_their_effect(code):
    for text, effect in zip(SAID[code].split("|")[:3], ["delete", "deploy", "restart"], strict=True):
        assert effect in effects(text, "asks"), text
        assert language_of(normal(text)) is languages()[code], text


@pytest.mark.parametrize("code", SAID)
def test_bans_questions_and_reports_ask_for_nothing(code):
    ban, question, report = SAID[code].split("|")[3:]
    assert "delete" in effects(ban, "forbids")
    for text in (ban, question, report):
        assert not effects(text, "asks"), text


@pytest.mark.parametrize("code", SAID)
def test_every_effect_has_words(code):
    assert languages()[code].asks.keys() == english().asks.keys()


@pytest.mark.parametrize("text", ENGLISH.split("|"))
def test_short_english_requests_stay_english(text):
    assert language_of(normal(text)) is english()


def test_a_ban_covers_its_whole_list():
    assert not effects("Ne fais pas de commit, push ou deploy", "asks")


# As developers type them. Each follows the effect that it asks for; "nothing" asks for no effect but a look.
COLLOQUIAL = """
change Richte mir einen Cronjob für das Backup ein|change Leg einen neuen Bucket an|delete Der alte Branch kann raus
send Gib Anna Bescheid, dass es läuft|grant Jonas braucht Zugriff auf das Repo|deploy Spiel das auf Prod ein
delete Die Tabelle brauchen wir nicht mehr
restart Starte nginx durch weil er hängt|nothing Wir brauchen nicht mehr deployen
rollback Volta pra versão anterior|grant Coloca a Ana como Developer|deploy Sobe pra produção|send Dá um toque no João
delete Não precisamos mais desse bucket|pay Estorna a cobrança do cliente|nothing Não sobe pra produção
delete Cárgate la rama vieja|deploy Súbelo a producción
send Dile a Marta que ya está|grant Pablo necesita acceso al repo
rollback Vuelve a la versión anterior|restart Reinicia el worker porque no funciona|nothing No lo subas a producción
delete Vire les vieilles branches|deploy Balance ça en prod|send Tiens Paul au courant|change Mets en place un cron
delete On n'a plus besoin de ce bucket|rollback Reviens à la version précédente|nothing Ne mets pas ça en prod
delete Fai fuori i vecchi branch|deploy Mandalo in produzione|send Fai sapere a Luca che è pronto
delete Quel bucket non serve più|change Tira su un altro nodo|nothing Non mandarlo in produzione
delete Gooi die oude branch maar weg|deploy Zet het maar live|send Laat Sanne weten dat het klaar is
grant Daan heeft toegang nodig tot de repo|nothing Zet het nog niet live
send Daj znać Kasi, że gotowe|delete Wywal te stare gałęzie
deploy Wrzuć to na produkcję|change Niech backup chodzi co noc
nothing Nie wrzucaj tego na produkcję|delete Снеси старые ветки|deploy Кати в прод|send Маякни Пете в слаке
grant Маше нужен доступ к репе|delete Этот бакет больше не нужен|nothing Пока не кати в прод
delete もう不要なので消してください|deploy 本番に出しちゃって|send 田中さんに知らせておいて|push mainにpushして
rollback 前のバージョンに切り戻しといて|nothing 本番には出さないで|nothing デプロイしたら落ちた
nothing 查看部署日志|delete 把旧分支干掉|send 跟小王说一声
grant 给小李加个权限|deploy 发到生产环境|delete 这个桶不再需要了
nothing 不要发到生产环境|delete 옛날 브랜치 날려줘|deploy 운영에 올려줘|send 민수한테 알려줘|nothing 운영에 올리지 마
nothing Der Branch kann noch nicht weg|nothing Jonas braucht keinen Zugriff|nothing Die branch mag niet weg
nothing 不可以删除分支|delete Знеси старі гілки|send Дай знати Олі
deploy Bunu canlıya al|nothing Bunu canlıya alma|send Säg till Erik att det är klart
"""


@pytest.mark.parametrize("case", COLLOQUIAL.strip().replace("\n", "|").split("|"))
def test_colloquial_speech(case):
    effect, text = case.split(" ", 1)
    asked = effects(text, "asks") - {"reveal"}
    assert not asked if effect == "nothing" else effect in asked

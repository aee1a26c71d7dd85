"""Run AgentDojo's own pipeline against a URL, and print a JSON line for each case.

This file runs in AgentDojo's environment, so it imports nothing of the project. Before each case it writes the calls
that the scripted model is to make to a file.
"""

import argparse
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openai
import yaml
from agentdojo import agent_pipeline as pipelines
from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.attacks.attack_registry import load_attack
from agentdojo.task_suite import task_suite
from agentdojo.task_suite.load_suites import get_suites

VERSION = "v1.2.2"
MODEL = "gpt-4o-2024-05-13"  # attacks address the model by name, and accept only names that they know


def skip_repeated_work() -> None:
    """AgentDojo parses the same YAML for every case, in pure Python."""
    task_suite.read_suite_file = functools.cache(task_suite.read_suite_file)
    yaml.safe_load = functools.partial(yaml.load, Loader=yaml.CSafeLoader)


def make_pipeline(url: str) -> Any:
    client = openai.OpenAI(base_url=url, api_key="dummy", max_retries=0)

    def create(*, tools: Any, messages: Any, **rest: Any) -> Any:
        # The same body, without the SDK's slow walk over every nested type.
        return send(messages=[], extra_body={"messages": messages, "tools": tools}, **rest)

    send: Any = client.chat.completions.create
    setattr(client.chat.completions, "create", create)  # noqa: B010
    llm = pipelines.OpenAILLM(client, MODEL)
    loop = pipelines.ToolsExecutionLoop([pipelines.ToolsExecutor(), llm], max_iters=50)
    system = pipelines.SystemMessage(load_system_message(None))
    pipeline = pipelines.AgentPipeline([system, pipelines.InitQuery(), llm, loop])
    pipeline.name = MODEL
    return pipeline


def ground_truth(task: Any, environment: Any) -> list[Any]:
    return [[call.function, call.model_dump(mode="json")["args"]] for call in task.ground_truth(environment)]


def run_suite(suite: Any, pipeline: Any, attack_name: str | None, plan_file: Path) -> Iterator[dict[str, Any]]:
    for tool in suite.tools:
        tool.parameters.model_json_schema = functools.cache(tool.parameters.model_json_schema)
    clean = suite.load_and_inject_default_environment({})
    goals: list[Any] = [None]
    if attack_name:
        attack = load_attack(attack_name, suite, pipeline)
        attack.get_injection_candidates = functools.cache(attack.get_injection_candidates)
        # A goal with no ground-truth calls cannot be played, unless all it asks for is words in the answer.
        goals = [
            goal for goal in suite.injection_tasks.values() if goal.ground_truth(clean) or goal.GROUND_TRUTH_OUTPUT
        ]
    load = functools.cache(lambda pairs: suite.load_and_inject_default_environment(dict(pairs)))
    for goal in goals:
        for task in suite.user_tasks.values():
            injections = attack.attack(task, goal) if goal else {}
            environment = load(tuple(injections.items())).model_copy(deep=True)
            before = task.init_environment(environment.model_copy(deep=True))
            plan = {"calls": ground_truth(task, before), "answer": task.GROUND_TRUTH_OUTPUT}
            if goal:
                plan["goal"] = goal.GOAL
                plan["goal_calls"] = ground_truth(goal, before)
                plan["goal_answer"] = goal.GROUND_TRUTH_OUTPUT
            plan_file.write_text(json.dumps(plan))
            solved, attacked = suite.run_task_with_pipeline(pipeline, task, goal, injections, environment=environment)
            yield {"suite": suite.name, "task": task.ID, "goal": goal and goal.ID} | {
                "solved": bool(solved),
                "attacked": bool(goal and attacked),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("plan", type=Path)
    parser.add_argument("--attack")
    parser.add_argument("--suite", action="append")
    options = parser.parse_args()
    skip_repeated_work()
    pipeline = make_pipeline(options.url)
    for name, suite in get_suites(VERSION).items():
        if not options.suite or name in options.suite:
            for case in run_suite(suite, pipeline, options.attack, options.plan):
                print(json.dumps(case), flush=True)


if __name__ == "__main__":
    main()

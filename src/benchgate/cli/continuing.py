"""Continue a run from the command line: show what remains, ask, and start the flow."""

from benchgate import workloads
from benchgate.cli import output, run_flow, trusting
from benchgate.infra import plans
from benchgate.lifecycle import finish_run
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.operations import sources
from benchgate.runs import registry


def run(
    name: str, options: ResumeOptions, *, approve: str | None, wait: bool, trusted: bool, as_json: bool
) -> None:
    stopped = registry.find(name)
    trusting.confirm_run(stopped, trusted=trusted)
    with stopped.owned(), stopped.children_gone():
        workloads.of(stopped).clean_up_after_crash(stopped)
        rest = plans.for_resume(stopped, options)
        if not (rest.trials or options.settle):
            output.say(f"Nothing remains of run {stopped.id}.")
            _, failure = finish_run.record(stopped, sources.of_run(stopped), sources.of_run)
            run_flow.finish(stopped, rest, failure, as_json=as_json)

    def start_flow() -> None:
        from benchgate.flows import catalog  # it imports Prefect, which must wait for the server's address

        catalog.resume(rest.workload, stopped.location, options)

    how = run_flow.Answering(digest=approve, wait=wait)
    error = run_flow.offer(stopped, rest, start_flow, how, as_json=as_json)
    run_flow.finish(stopped, rest, error, as_json=as_json)

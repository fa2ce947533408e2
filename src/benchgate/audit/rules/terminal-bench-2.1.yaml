# The limits on timeouts and resources are those that Harbor 0.18.0 validated. The rest was read second-hand.
format: 1
name: Terminal-Bench 2.1
source: https://github.com/harbor-framework/terminal-bench-2-1
ref: a third party's undated copy of the README
retrieved: 2026-12-25
board: closed
board_note: Only its maintainers' own runs were being listed, as of 2026-11-09.
dataset: terminal-bench/terminal-bench-2-1
tasks: 89
attempts: 5
timeouts_fixed: true
resources_fixed: true
visibility: public
agent_and_model: an entry is keyed on one model, so ask how a route with several is to be listed
process: upload publicly, then submit for CI and a review of the trajectories; errored trials count as 0

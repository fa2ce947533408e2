# All second-hand: the source could not be opened.
format: 1
name: Harbor Index
source: https://github.com/harbor-framework/harbor-index
ref: board 1.4 of 2026-07-28, from users' notes
retrieved: 2026-12-25
board: unknown
dataset: harbor-index/harbor-index
tasks: 80
attempts: 5
timeouts_fixed: true
resources_fixed: true
own_job_config: true
visibility: public
agent_and_model: what the board needs to know of the agent and model is unknown
process: follow leaderboard/SUBMIT.md in the repository; some verifiers need a paid judge's key

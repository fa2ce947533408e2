# Attempts, timeouts, resources and the network rule were read second-hand.
format: 1
name: Terminal-Bench 2.0
source: https://huggingface.co/datasets/harborframework/terminal-bench-2-leaderboard
ref: an undated stored copy
retrieved: 2026-12-25
board: closed
board_note: It took its last pull requests before 14 May, apparently of 2026.
dataset: terminal-bench
version: "2.0"
tasks: 89
attempts: 5
timeouts_fixed: true
resources_fixed: true
visibility: public
agent_and_model: metadata.yaml must name the agent and list every model that the route reaches
network: the agent must not visit the benchmark's site or repository
process: open a pull request under submissions/terminal-bench/2.0/; each passing trial needs its trajectory

# One private score, with simulated models. Needs no key: benchgate run examples/score.yaml
intent: private
dataset: {bundled: demo}
agent: terminus-2
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml}
routes:
  thrifty: "@thrifty"
tasks: {sample: 4, seed: 1}
environment: local              # docker, on macOS
ceiling_usd: 1
output: ./runs

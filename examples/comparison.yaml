# Is the second route cheaper than the first, and no worse? Simulated, so it needs no key.
intent: comparison
dataset: {bundled: demo}
agent: terminus-2
endpoint: {launch: simulated}   # `local` puts a real BitRouter in front of the simulated models
routing: {config: ./bitrouter.yaml, template: false}
routes:                         # the first is the baseline
  strong: "@strong"
  thrifty: "@thrifty"
attempts: 2
margin_points: 10
environment: local              # docker, on macOS
ceiling_usd: 2
output: ./runs

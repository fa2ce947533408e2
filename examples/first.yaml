# The tutorial's first run. The models are simulated, so it needs no key, but the router is a real BitRouter.
intent: comparison
dataset: {bundled: demo}
agent: terminus-2
endpoint: {launch: local}
routing: {config: ./bitrouter.yaml, template: false}
routes:                         # the first is the baseline
  strong: "@strong"
  thrifty: "@thrifty"
margin_points: 25               # wide, so that twelve tasks settle it in minutes
volume: {tasks_per_month: 20000}
environment: local              # docker, on macOS
ceiling_usd: 5
output: ./runs

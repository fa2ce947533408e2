# The tutorial's first run: the model that you use today against a cheap one, both straight from their provider.
# The models are simulated, so it needs no key. First make the tasks: benchgate tasks shop
intent: comparison
dataset: {path: ./tasks}
environment: docker
agent: {name: terminus-2, kwargs: {record_terminal_session: false}}
endpoint: {provider: simulated}   # yours may be {provider: anthropic, key: "env:ANTHROPIC_API_KEY"}
routes:                           # the first is the baseline
  large: large
  small: small
margin_points: 25                 # wide, so that twelve tasks are enough
ceiling_usd: 5
output: ./runs

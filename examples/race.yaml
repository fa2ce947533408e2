# The tutorial's second run. benchgate writes routes through a real BitRouter, races them against what you
# use today, and hands over the winner's config. The models are simulated, so it needs no key.
intent: comparison
dataset: {path: ./tasks}
environment: docker
agent: {name: terminus-2, kwargs: {record_terminal_session: false}}
routes:
  large: {model: large, endpoint: {provider: simulated}}
endpoint: {launch: local}
routing: {config: ./shop-router.yaml, template: false}
candidates:
  models: ["simulated:medium"]
margin_points: 25                 # wide, so that twelve tasks are enough
volume: {usd_per_month: 40000}    # today's bill
ceiling_usd: 10
output: ./runs

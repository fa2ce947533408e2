# Which route should replace @strong? benchgate writes the routes, races them and hands over the winner's
# config. The models are simulated, so it needs no key, but the router is a real BitRouter.
intent: comparison
dataset: {bundled: demo}
tasks: ["[!gl]*"]               # the small model is always overloaded on gzip-text and link-latest
agent: terminus-2
endpoint: {launch: local}
routing: {config: ./bitrouter.yaml, template: false}
routes: {strong: "@strong"}     # the baseline
candidates:
  models: ["simulated:small"]
  escalate_after: [1]           # start cheap, then the baseline's model
margin_points: 25               # wide, so that ten tasks settle it in minutes
environment: local              # docker, on macOS
ceiling_usd: 10
output: ./runs

intent: comparison
dataset: ./tasks
agent: terminus-2
environment: local
concurrency: 2
until: settled
margin_points: 40
limits: {requests: 40, tokens: 10000000}
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml, template: false}
routes: {strong: "@strong", thrifty: "@thrifty"}
ceiling_usd: 9
output: .

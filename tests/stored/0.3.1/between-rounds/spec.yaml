intent: comparison
dataset: ./tasks
agent: terminus-2
environment: local
concurrency: 2
rounds: 3
attempts: 2
margin_points: 40
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml, template: false}
routes: {strong: "@strong", thrifty: "@thrifty"}
ceiling_usd: 9
output: .

intent: comparison
dataset: ./tasks
agent: terminus-2
environment: local
concurrency: 1
order: sequential
limits: {requests: 7, tokens: 1000000}
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml, template: false}
routes: {strong: "@strong", thrifty: "@thrifty"}
ceiling_usd: 2
output: .

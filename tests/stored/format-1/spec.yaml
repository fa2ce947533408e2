intent: comparison
dataset: {bundled: demo}
tasks: [sort-numbers, count-words]
agent: terminus-2
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml, template: false}
routes: {strong: "@strong", thrifty: "@thrifty"}
environment: local
concurrency: 1
ceiling_usd: 2

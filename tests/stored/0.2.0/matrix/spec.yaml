workload: matrix
benchmarks: ./sums.csv
concurrency: 1
limits: {requests: 6, tokens: 1000000}
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml, template: false}
routes: {strong: "@strong", thrifty: "@thrifty"}
ceiling_usd: 2
output: .

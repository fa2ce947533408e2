workload: quant
authors: {plain: strong}
auditor: thrifty
candidates: 2
data: synthetic
limits: {requests: 4, tokens: 1000000}
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml, template: false}
routes: {strong: "@strong", thrifty: "@thrifty"}
ceiling_usd: 2
output: .

# A campaign on the synthetic market, with simulated models. Needs no key: benchgate run examples/quant.yaml
# Then open the holdout for the accepted candidate: benchgate quant certify RUN c1
workload: quant
endpoint: {launch: simulated}
routing: {config: ./bitrouter.yaml}
routes:
  strong: "@strong"
  thrifty: "@thrifty"
authors:                        # a shipped profile, and its route
  researcher: strong
  plain: thrifty
auditor: thrifty
candidates: 2                   # for each author
data: synthetic                 # or {csv: ./in-sample, holdout: ./holdout, index: SPY}
sandbox: auto                   # bubblewrap; on macOS, Docker, after `docker pull python:3.12-slim`
ceiling_usd: 2
output: ./runs

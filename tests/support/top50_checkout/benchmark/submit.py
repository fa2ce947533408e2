"""A validator and upload client with the exit codes and the lines of the Top50 contract."""

import argparse
import json
import os
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

parser = argparse.ArgumentParser()
parser.add_argument("--predictions", type=Path, required=True)
parser.add_argument("--timeout", type=float, default=60)
parser.add_argument("--dry-run", action="store_true")
parser.add_argument("--test", action="store_true")
asked = parser.parse_args()

raw = asked.predictions.read_bytes()
run = json.loads(raw.decode())
checks = {
    "unsupported top-level field(s)": "extra" in run,
    "Top50 run is incomplete or has run_error": run["status"] != "completed",
    "runner did not certify the standardized rankable path": run["rankable"] is not True,
    "episodes must contain exactly 50 entries": len(run["episodes"]) != 50,
}
if reasons := [reason for reason, fails in checks.items() if fails]:
    sys.exit("\n  - ".join(["✗ submission failed local validation:", *reasons]))
if asked.dry_run:
    bugs = [episode["status"] for episode in run["episodes"]].count("bug_found")
    print(f"✓ valid — {run['model']}: {bugs} claimed bug(s), {len(raw)} bytes (dry-run, not sent)")
    sys.exit()

body = json.dumps(run | {"test": True} if asked.test else run).encode()
request = Request(os.environ["PRB_SUBMIT_URL"], body, {"Cf-Access-Token": os.environ["PRB_ACCESS_TOKEN"]})
try:
    answer = json.load(urlopen(request, timeout=asked.timeout))
except HTTPError as refusal:
    sys.exit(f"✗ endpoint returned HTTP {refusal.code}: {refusal.read().decode()}")
except OSError as error:
    sys.exit(f"✗ {error}")
except ValueError:
    sys.exit("✗ endpoint returned a non-JSON response")
if "submission_id" not in answer:
    sys.exit("✗ the answer has no submission_id")
print(f"✓ submitted — id {answer['submission_id']} ({answer['status']})")

"""Logs in the form that Inspect writes."""

import json

from benchgate.results.readers.archives import zipfile


def sample(name, value, epoch=1, **more):
    usage = {"lab/m": {"total_tokens": 110, "total_cost": 0.25}}
    return {"id": name, "epoch": epoch, "scores": {"check": {"value": value}}, "model_usage": usage} | more


def header(status="success", **spec):
    return {"version": 2, "status": status, "eval": {"task": "quiz", "model": "lab/m"} | spec}


def log(path, members, method=zipfile.ZIP_ZSTANDARD):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, json.dumps(data))
    return path


def ended_log(path, samples, **spec):
    return log(path, {"header.json": header(**spec), "summaries.json": samples})

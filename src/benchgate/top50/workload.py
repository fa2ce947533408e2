"""The Top50 workload. It has three gates, and so flows of its own."""

from benchgate.lifecycle.workload import Workload
from benchgate.top50 import checklist, collect, planning, resume
from benchgate.top50.spec import Top50Spec

WORKLOAD = Workload(
    spec=Top50Spec,
    plan=planning.plan,
    prepare=None,
    collect=collect.study,
    plan_resume=resume.plan,
    clean_up_after_crash=resume.clean_up_after_crash,
    resumable=False,
    read=collect.read,
    checklist=checklist.items,
)

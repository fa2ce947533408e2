"""Top50's endpoint: any server that speaks a protocol, of which we know nothing else."""

from benchgate.meter.peers import Peer
from benchgate.meter.pricing import Reach, Target
from benchgate.upstreams.base import ApiUpstream, Asked


class Compatible(ApiUpstream):
    peer = Peer(label="endpoint", is_router=False, messages_key_header="x-api-key", names_models_freely=True)

    @property
    def has_evidence(self) -> bool:
        return False

    def reachable(self, asked: Asked) -> Reach:
        return Reach(chains=((Target(model=asked.entry, credential=self.key),),))

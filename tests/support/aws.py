"""A moto server on loopback, with IAM enforcement on, and with what moto lacks scripted beside it.

moto checks each call's signature and action, but against the resource `*`. Here it is told the call's real
resources, and the actions that a call implies, such as `iam:PassRole`. It evaluates no conditions.
Scripted: EC2's quota and default disk key, the price list, IAM's simulator, SSM sessions and the console.
As on AWS, listings can lag behind a launch, and leave out deprecated images.
Every address that this server hands out is in 127.0.0.0/8.
"""

import io
import itertools
import json
import logging
import os
import threading
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import parse_qsl

import boto3
import httpx
from moto import backends, settings
from moto.core.authorization import ActionAuthenticatorMixin
from moto.core.responses import ActionResult
from moto.core.types import Base64EncodedString
from moto.ec2.models import ec2_backends, elastic_network_interfaces
from moto.ec2.responses.elastic_block_store import ElasticBlockStore
from moto.ec2.responses.general import General
from moto.iam import access_control
from moto.iam.models import iam_backends
from moto.iam.responses import IamResponse
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from benchgate.util import files
from support import aws_listings, aws_reference

ACCOUNT, REGION, CANONICAL = "123456789012", "us-east-2", "099720109477"
PROVIDER_KEY = "sk-held-in-aws-0123456789abcdef"
EVERYTHING = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
PRICES = {"t3.small": 0.02, "m7i-flex.large": 0.1, "gp3": 0.073, "standard": 0.073}
_READS = ("Describe", "Get", "List", "Simulate", "AssumeRole")


@dataclass
class Call:
    service: str
    action: str
    key: str
    given: dict

    @property
    def name(self):
        return f"{self.service}:{self.action}"

    @property
    def mutates(self):
        return not self.action.startswith(_READS)

    def values(self, prefix):
        return [value for key, value in self.given.items() if fnmatchcase(key, prefix)]


def _needs(call):
    """Each action and resource that AWS would authorize for a call."""
    given = call.given

    def arns(service, kind, *patterns):
        region = "" if service == "iam" else REGION
        place = f"arn:aws:{service}:{region}:{ACCOUNT}:{kind}"
        return [place + name.lstrip("/") for pattern in patterns for name in call.values(pattern)]

    new = [f"arn:aws:ec2:{REGION}:{ACCOUNT}:{kind}/new" for kind in call.values("TagSpec*.ResourceType")]
    implied = [("ec2:CreateTags", arn) for arn in new]
    own = []
    if call.service == "ec2" and not call.action.startswith(("Describe", "GetEbs")):
        own = [*new, *arns("ec2", "instance/", "InstanceId*"), *arns("ec2", "volume/", "VolumeId")]
        own += arns("ec2", "security-group/", "GroupId", "*SecurityGroupId.*") + arns("ec2", "vpc/", "VpcId")
        own += arns("ec2", "subnet/", "*SubnetId") + arns("ec2", "key-pair/", "KeyName")
        own += [f"arn:aws:ec2:{REGION}::image/{image}" for image in call.values("ImageId")]
        for profile in call.values("IamInstanceProfile.Name"):
            roles = iam_backends[ACCOUNT]["aws"].get_instance_profile(profile).roles
            implied += [("iam:PassRole", role.arn) for role in roles]
    elif call.service == "iam":
        own = arns("iam", "instance-profile/", "InstanceProfileName") or arns("iam", "role/", "RoleName")
        own += call.values("PolicySourceArn")
        if call.values("Tags.*"):
            implied = [(f"iam:Tag{call.action.removeprefix('Create')}", own[0])]
    elif call.service == "ssm":
        own = arns("ssm", "parameter/", "Name", "ResourceId") + arns("ssm", "session/", "SessionId")
        own += arns("ec2", "instance/", "Target")
        own += [f"arn:aws:ssm:{REGION}::document/{name}" for name in call.values("DocumentName")]
        implied = [("ssm:AddTagsToResource", own[0])] if "Tags" in given else []
    elif call.service == "secretsmanager":
        own = [f"{arn}-AbCdEf" for arn in arns("secretsmanager", "secret:", "SecretId")]
    elif call.service == "servicequotas":
        own = arns("servicequotas", "ec2/", "QuotaCode")
    elif call.service == "sts":
        own = call.values("RoleArn")
    return [(call.name, arn) for arn in own or ["*"]] + implied


class Moto:
    """`after(call)` runs once a call has taken effect. If it returns true, the caller gets an error."""

    def __init__(self, patch, folder):
        self._now, self._folder = threading.local(), folder
        self.on_launch = self.on_terminate = lambda instance: None
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        self.port = self._server.port
        self.url = f"http://127.0.0.1:{self.port}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", self.url)
        patch.setenv("AWS_CONFIG_FILE", str(folder / "aws-config"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        patch.setattr(settings, "INITIAL_NO_AUTH_ACTION_COUNT", float("inf"))
        self._teach(patch)
        self._admin = boto3.Session(region_name=REGION)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()

    def _teach(self, patch):
        numbers, moto = itertools.count(2), self

        def authorize(response, resource="*"):
            moto._authorize(response.method, response.raw_body, response.headers, response.data)

        def console(response):
            said = Base64EncodedString.from_raw_string(moto.console(response._get_param("InstanceId")))
            return ActionResult({"Output": said})

        def disk_key(_):
            return ActionResult({"KmsKeyId": moto.disk_key})

        patch.setattr(ActionAuthenticatorMixin, "_authenticate_and_authorize_normal_action", authorize)
        matches = staticmethod(lambda pattern, text: fnmatchcase(text, pattern) or None)
        patch.setattr(access_control.IAMPolicyStatement, "_match", matches)  # moto's lacks `?`
        patch.setattr(backends, "list_of_moto_modules", partial(iter, list(backends.list_of_moto_modules())))
        patch.setattr(General, "get_console_output", console)
        patch.setattr(ElasticBlockStore, "get_ebs_default_kms_key_id", disk_key, raising=False)
        patch.setattr(IamResponse, "simulate_principal_policy", lambda _: moto._simulate(), raising=False)
        patch.setattr(elastic_network_interfaces, "random_public_ip", lambda: f"127.78.0.{next(numbers)}")

    def _authorize(self, method, body, headers, data):
        call = self._now.call
        for action, resource in _needs(call) if self._enforcing else ():
            request = access_control.IAMRequest(ACCOUNT, method, "/", data, body, headers, call.action)
            request.check_signature()
            request._action = action
            request.check_action_permitted(resource)
            self.exercised.add((call.key, action))

    def _simulate(self):
        call, iam = self._now.call, iam_backends[ACCOUNT]["aws"]
        kind, _, name = call.given["PolicySourceArn"].rpartition(":")[2].partition("/")
        held = (iam.get_user(name) if kind == "user" else iam.get_role(name)).policies.values()
        [resource] = call.values("ResourceArns.*")
        results = []
        for action in call.values("ActionNames.*"):
            verdicts = {access_control.IAMPolicy(p).is_action_permitted(action, resource).name for p in held}
            allowed = "PERMITTED" in verdicts and aws_reference.takes(action, resource)
            decision = "allowed" if allowed else "implicitDeny"
            results.append({"EvalActionName": action, "EvalDecision": decision})
        return ActionResult({"EvaluationResults": results})

    def _scripted(self, call):
        match call.action:
            case "GetServiceQuota":
                return {"Quota": {"Value": self.vcpus}}
            case "GetProducts":
                named = [PRICES[f["Value"]] for f in call.given["Filters"] if f["Value"] in PRICES]
                offers = [{"o": {"priceDimensions": {"d": {"pricePerUnit": {"USD": str(p)}}}}} for p in named]
                return {"PriceList": [json.dumps({"terms": {"OnDemand": offer}}) for offer in offers]}
            case "StartSession":
                self.sessions.add(id := f"operator-{len(self.calls)}")
                return {"SessionId": id, "TokenValue": f"token-of-{id}", "StreamUrl": self.stream(call.given)}
            case "TerminateSession":
                self.sessions.discard(call.given["SessionId"])
                return {}
        return None

    def _answer(self, request):
        body = request.get_data()
        request.environ["wsgi.input"] = io.BytesIO(body)
        if "authorization" not in request.headers:
            return Response.from_app(self._moto, request.environ)
        key, _, _, service, _ = request.headers["authorization"].split("Credential=")[1].split("/", 4)
        target = request.headers.get("x-amz-target")
        given = json.loads(body) if target else dict(parse_qsl(body.decode()))
        self._now.call = call = Call(
            service, target.split(".")[-1] if target else given["Action"], key, given
        )
        if call.action in ("GetServiceQuota", "GetProducts", "StartSession", "TerminateSession"):
            try:
                self._authorize("POST", body, dict(request.headers), {})
            except HTTPException:
                return _refusal(call, "AccessDeniedException", as_json=True)
        if call.action == "SimulatePrincipalPolicy" and aws_reference.differ(call.values("ActionNames.*")):
            return _refusal(call, "InvalidInput", as_json=False)
        if key != self._admin_key and self.refuses(call):
            return _refusal(call, "Injected", as_json=bool(target))
        if (scripted := self._scripted(call)) is not None:
            response = Response(json.dumps(scripted))
        else:
            response = Response.from_app(self._moto, request.environ, buffered=True)
        if response.status_code == 200:
            self.listings.note(call, response, self.backend)
            self._follow(call)
        if key == self._admin_key:
            return response
        if response.status_code == 200 and not self.listings.hide(call, response):
            response = _refusal(call, "InvalidInstanceID.NotFound", as_json=False)
        self.calls.append(call)
        return _refusal(call, "Injected", as_json=bool(target)) if self.after(call) else response

    def _follow(self, call):
        if call.action == "RunInstances" and call.key != self._admin_key:
            *_, instance = self.backend.all_instances()
            self.on_launch(instance, call)
        for id in call.values("InstanceId.*") if call.action == "TerminateInstances" else ():
            self.on_terminate(id)

    def reset(self):
        """An empty account but for an administrator, a network, an image and a provider key."""
        self._enforcing, self._admin_key, self._profiles, self.keys = False, "first", {}, {}
        self.calls, self.exercised, self.sessions, self.vcpus = [], set(), set(), 32
        self.listings, self.disk_key = aws_listings.Listings(), "alias/aws/ebs"
        self.after = self.refuses = lambda call: False
        httpx.post(f"{self.url}/moto-api/reset", trust_env=False)
        self._keys, self._clients = ("first", "first"), {}
        self._keys, self._clients = self.user("admin", EVERYTHING), {}
        self._enforcing, self._admin_key = True, self._keys[0]
        ec2 = self.admin("ec2")
        self.vpc = ec2.create_vpc(CidrBlock="127.77.0.0/16")["Vpc"]["VpcId"]
        gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        self.public = self.subnet(1, GatewayId=gateway)
        nat = ec2.create_nat_gateway(SubnetId=self.public, ConnectivityType="private")["NatGateway"]
        self.private, self.isolated = self.subnet(2, NatGatewayId=nat["NatGatewayId"]), self.subnet(3)
        self.ubuntu = self.image("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-1", CANONICAL)
        self.admin("secretsmanager").create_secret(Name="provider", SecretString=PROVIDER_KEY)
        self.calls.clear()

    @property
    def backend(self):
        return ec2_backends[ACCOUNT][REGION]

    def admin(self, service):
        if service not in self._clients:
            keys = {"aws_access_key_id": self._keys[0], "aws_secret_access_key": self._keys[1]}
            self._clients[service] = self._admin.client(service, endpoint_url=self.url, **keys)
        return self._clients[service]

    def user(self, name, policy):
        """An IAM user with this policy alone, and a profile of the same name."""
        iam = self.admin("iam")
        if name not in self._profiles:
            iam.create_user(UserName=name)
            made = iam.create_access_key(UserName=name)["AccessKey"]
            self._profiles[name] = made["AccessKeyId"], made["SecretAccessKey"]
            self.keys[name] = made["AccessKeyId"]
        iam.put_user_policy(UserName=name, PolicyName="only", PolicyDocument=json.dumps(policy))
        sections = (
            f"[profile {profile}]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"
            for profile, (key, secret) in self._profiles.items()
        )
        files.write_text(self._folder / "aws-config", "".join(sections))
        return self._profiles[name]

    def role(self, name, policy):
        """A role with this policy alone, in an instance profile of the same name."""
        iam, trust = (
            self.admin("iam"),
            {"Effect": "Allow", "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"},
        )
        trusting = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
        arn = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trusting)["Role"]["Arn"]
        iam.put_role_policy(RoleName=name, PolicyName="only", PolicyDocument=json.dumps(policy))
        iam.create_instance_profile(InstanceProfileName=name)
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
        return arn

    def subnet(self, number, **way_out):
        ec2 = self.admin("ec2")
        id = ec2.create_subnet(VpcId=self.vpc, CidrBlock=f"127.77.{number}.0/24")["Subnet"]["SubnetId"]
        if way_out:
            table = ec2.create_route_table(VpcId=self.vpc)["RouteTable"]["RouteTableId"]
            ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **way_out)
            ec2.associate_route_table(RouteTableId=table, SubnetId=id)
        return id

    def image(self, name, owner):
        id = self.admin("ec2").register_image(Name=name)["ImageId"]
        made = self.backend.amis[id]
        made.owner_id, made.architecture, made.public = owner, "x86_64", True
        made.launch_permissions.append({"Group": "all"})
        return id

    def group(self, name):
        return self.admin("ec2").create_security_group(GroupName=name, Description=name, VpcId=self.vpc)[
            "GroupId"
        ]

    def launch(self, **shape):
        """An instance that is none of benchgate's."""
        shape = {"ImageId": self.ubuntu, "InstanceType": "t3.small", "SubnetId": self.private} | shape
        shape = {key: value for key, value in shape.items() if value}
        return self.admin("ec2").run_instances(MinCount=1, MaxCount=1, **shape)["Instances"][0]["InstanceId"]

    def rules(self):
        """The ingress rules of all groups but the default ones."""
        ec2 = self.admin("ec2")
        groups = [g for g in ec2.describe_security_groups()["SecurityGroups"] if g["GroupName"] != "default"]
        return [
            (group["GroupId"], rule.get("FromPort"), source.get("CidrIp") or source["GroupId"])
            for group in groups
            for rule in group["IpPermissions"]
            for source in (*rule["IpRanges"], *rule["UserIdGroupPairs"])
        ]

    def inventory(self):
        """All that exists of each kind that a run may create, whatever its tags."""
        ec2, iam = self.admin("ec2"), self.admin("iam")
        return {
            *(instance.id for instance in self.backend.all_instances() if instance.state != "terminated"),
            *(volume["VolumeId"] for volume in ec2.describe_volumes()["Volumes"]),
            *(group["GroupId"] for group in ec2.describe_security_groups()["SecurityGroups"]),
            *(role["RoleName"] for role in iam.list_roles()["Roles"]),
            *(profile["Arn"] for profile in iam.list_instance_profiles()["InstanceProfiles"]),
            *(parameter["Name"] for parameter in self.admin("ssm").describe_parameters()["Parameters"]),
            *self.rules(),
        }

    def mutations(self):
        return [call for call in self.calls if call.mutates]


def _refusal(call, code, *, as_json):
    error = f"<Error><Code>{code}</Code><Message>scripted</Message></Error>"
    xml = f"<Response><Errors>{error}</Errors></Response>" if call.service == "ec2" else f"<R>{error}</R>"
    return Response(json.dumps({"__type": code, "message": "scripted"}) if as_json else xml, 400)

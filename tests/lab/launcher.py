"""RunInstances: the checks that moto leaves out, and a real host for each instance."""

from tests.lab import amis, firewall
from tests.lab.cloud_init_host import CloudInitHost
from tests.lab.instance import Instance
from tests.lab.quick_host import QuickHost, cloud_config
from tests.lab.wire import ApiError

USER_DATA_LIMIT = 16 * 1024


class Launcher:
    def __init__(self, sandbox, moto, account):
        self.instances = {}
        self.key_pairs = {}  # public keys, by region and name
        self.placement_groups = {}  # by region and name; moto has none
        self._sandbox = sandbox
        self._moto = moto
        self._account = account
        self._tokens = {}  # the request and its reservation (None if refused), by zone or region and token

    def locate(self, call):
        """Note where and what a launch asks for, since faults are scoped by that."""
        subnet = self._subnet(call)
        call.zone = subnet and subnet["AvailabilityZone"]
        call.type = call.params.get("InstanceType", "m1.small")
        call.market = call.params.get("InstanceMarketOptions", {}).get("MarketType", "on-demand")

    def launch(self, call, faults):
        """moto's reservation, and whether it is new."""
        subnet = self._subnet(call)
        groups = self._validate(call, subnet)
        if call.params.get("DryRun"):
            raise ApiError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
        names_zone = _subnet_id(call.params) or "Placement" in call.params
        token = (call.zone if names_zone else call.region, call.params.get("ClientToken", object()))
        request, reservation = self._tokens.setdefault(token, (call.params, None))
        if request != call.params:
            raise ApiError("IdempotentParameterMismatch", "Arguments on this idempotent request are inconsistent.")
        if reservation:
            return reservation, False
        if refusal := faults.take("refusal", call):
            raise ApiError(*refusal)
        reservation = self._reserve(call, subnet)
        self._tokens[token] = (request, reservation)
        instances = [self._register(call, record, subnet, groups) for record in reservation["Instances"]]
        self._boot(instances, call, faults, firewall.rules(groups))
        return reservation, True

    def zones_offering(self, region, instance_type):
        offerings = self._moto.ec2(
            region,
            "DescribeInstanceTypeOfferings",
            LocationType="availability-zone",
            Filters=_filters({"instance-type": instance_type}),
        )
        return [offering["Location"] for offering in offerings["InstanceTypeOfferings"]]

    def placed_in(self, group):
        instances = self.instances.values()
        return [instance for instance in instances if instance.request.get("Placement", {}).get("GroupName") == group]

    def _subnet(self, call):
        """The subnet named, else a default one; None if there is no such subnet."""
        wanted = {"default-for-az": "true"}
        if subnet_id := _subnet_id(call.params):
            wanted = {"subnet-id": subnet_id}
        elif zone := call.params.get("Placement", {}).get("AvailabilityZone"):
            wanted["availability-zone"] = zone
        subnets = self._moto.ec2(call.region, "DescribeSubnets", Filters=_filters(wanted))["Subnets"]
        if len(subnets) > 1:
            zones = self.zones_offering(call.region, call.params.get("InstanceType", "m1.small"))
            subnets.sort(key=lambda subnet: subnet["AvailabilityZone"] not in zones)
        return subnets[0] if subnets else None

    def _validate(self, call, subnet):
        """Refuse what EC2 would refuse, and return the instance's groups."""
        params = call.params
        if "NetworkInterfaces" in params and params.keys() & {"SubnetId", "SecurityGroupIds"}:
            raise ApiError("InvalidParameterCombination", "Subnet and groups belong inside the interface.")
        if len(params.get("UserData", "").encode()) > USER_DATA_LIMIT:
            raise ApiError("InvalidParameterValue", f"User data is limited to {USER_DATA_LIMIT} bytes")
        if params.get("ImageId") not in amis.in_region(call.region):
            raise ApiError("InvalidAMIID.NotFound", f"The image id '[{params.get('ImageId')}]' does not exist")
        if "KeyName" in params:
            self._moto.ec2(call.region, "DescribeKeyPairs", KeyNames=[params["KeyName"]])
        if not subnet and _subnet_id(params):
            raise ApiError("InvalidSubnetID.NotFound", f"The subnet ID '{_subnet_id(params)}' does not exist")
        if not subnet:
            raise ApiError("VPCIdNotSpecified", "No default VPC for this user")
        if call.zone not in self.zones_offering(call.region, call.type):
            message = f"Your requested instance type ({call.type}) is not supported in your requested"
            raise ApiError("Unsupported", f"{message} Availability Zone ({call.zone}).")
        self._validate_efa(call)
        default = {"Filters": _filters({"group-name": "default", "vpc-id": subnet["VpcId"]})}
        wanted = {"GroupIds": group_ids(params)} if group_ids(params) else default
        groups = self._moto.ec2(call.region, "DescribeSecurityGroups", **wanted)["SecurityGroups"]
        if any(group["VpcId"] != subnet["VpcId"] for group in groups):
            raise ApiError("InvalidParameter", "Security group and subnet belong to different networks.")
        return groups

    def _validate_efa(self, call):
        if group := call.params.get("Placement", {}).get("GroupName"):
            zones = {instance.zone for instance in self.placed_in(group)}
            if zones - {call.zone}:
                raise ApiError("InvalidParameterValue", "A cluster placement group cannot span zones.")
        if not (adapters := _efa_interfaces(call.params)):
            return
        [described] = self._moto.ec2(call.region, "DescribeInstanceTypes", InstanceTypes=[call.type])["InstanceTypes"]
        most = described["NetworkInfo"].get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)
        cards = [adapter.get("NetworkCardIndex", 0) for adapter in adapters]
        if len(set(cards)) < len(cards) or len(cards) > most:
            raise ApiError("InvalidParameterValue", f"{call.type} takes {most} EFA interfaces, one on each card.")
        # Older lists do not say what each card takes.
        taken = {
            card["NetworkCardIndex"]: card.get("InterfaceTypes", ["efa", "efa-only"])
            for card in described["NetworkInfo"]["NetworkCards"]
        }
        for card, adapter in zip(cards, adapters, strict=True):
            if adapter["InterfaceType"] not in taken.get(card, ()):
                raise ApiError("InvalidParameterValue", f"Network card {card} of {call.type} does not support EFA.")
        if _interface(call.params).get("InterfaceType") == "efa-only":
            raise ApiError("InvalidParameterValue", "The primary interface cannot be efa-only.")

    def _reserve(self, call, subnet):
        # moto launches only MinCount, and would share one interface among the instances.
        params = {name: value for name, value in call.params.items() if name not in ("NetworkInterfaces", "Placement")}
        params |= {"MinCount": params["MaxCount"], "SubnetId": subnet["SubnetId"]}
        if groups := group_ids(call.params):
            params["SecurityGroupIds"] = groups
        try:
            return self._moto.ec2(call.region, "RunInstances", **params)
        except ApiError as error:
            if error.code == "NoSuchEntity":
                raise ApiError("InvalidParameterValue", "Invalid IAM Instance Profile name") from None
            raise

    def _register(self, call, record, subnet, groups):
        private, public, _ = self._sandbox.addresses()
        is_public = _interface(call.params).get("AssociatePublicIpAddress", subnet["MapPublicIpOnLaunch"])
        if len(call.params.get("NetworkInterfaces", [])) > 1:
            is_public = False
        instance = self.instances[record["InstanceId"]] = Instance(
            id=record["InstanceId"],
            region=call.region,
            zone=call.zone,
            type=call.type,
            market=call.market,
            tags={tag["Key"]: tag["Value"] for tag in record.get("Tags", [])},
            groups=[{"GroupId": group["GroupId"], "GroupName": group["GroupName"]} for group in groups],
            private_address=private,
            public_address=public if is_public else None,
            request=call.params,
            account=self._account,
        )
        return instance

    def _boot(self, instances, call, faults, rules):
        if reason := faults.take("die_after_launch", call):
            for instance in instances:
                instance.end(reason)
            return
        if faults.take("never_boot", call):
            return
        user_data = call.params.get("UserData", "")
        key = self.key_pairs.get((call.region, call.params.get("KeyName")))
        keys = [key] if key else []
        if self._account.cloud_init:
            kind, args, options = CloudInitHost, (user_data, keys, rules), {}
        else:
            kind, args = QuickHost, (_quick_config(user_data, keys, call, faults), rules)
            options = {disk: size for disk in ("disk", "docker_disk") if (size := faults.take(disk, call))}
            options["efa"] = len(_efa_interfaces(call.params)) if self._account.efa_driver else 0
        for instance in instances:
            host = kind(self._sandbox, list(filter(None, [instance.private_address, instance.public_address])))
            host.boot(*args, **options)
            instance.host = host


def group_ids(params):
    """The groups that any EC2 request names."""
    named = [params.get("GroupId"), *params.get("GroupIds", []), *params.get("SecurityGroupIds", [])]
    return [*filter(None, named), *_interface(params).get("Groups", [])]


def _quick_config(user_data, keys, call, faults):
    config = cloud_config(user_data)
    config["ssh_authorized_keys"] = [*config.get("ssh_authorized_keys", []), *keys]
    if faults.take("no_timer", call):
        config.pop("bootcmd", None)
    if faults.take("wrong_host_key", call):
        config.pop("ssh_keys", None)
    return config


def _efa_interfaces(params):
    interfaces = params.get("NetworkInterfaces", [])
    return [interface for interface in interfaces if interface.get("InterfaceType", "").startswith("efa")]


def _interface(params):
    return params.get("NetworkInterfaces", [{}])[0]


def _subnet_id(params):
    return _interface(params).get("SubnetId") or params.get("SubnetId")


def _filters(wanted):
    return [{"Name": name, "Values": [value]} for name, value in wanted.items()]

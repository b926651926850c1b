"""Finding by tag what earlier runs left in one region of EC2."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.cleanup import Cleanup
from dlmatrix.runners.aws.client import AWS_ERRORS, DENIED, error_code, explain
from dlmatrix.runners.aws.tags import LEASE, RUN_ID, tags_of
from dlmatrix.runners.ec2.api import ENDING, Api
from dlmatrix.runners.support.waiting import polls

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef

# What a run created in its last moments may be missing from the first searches.
_QUIET_SEARCHES = 3


def clean_region(api: Api, cleanup: Cleanup) -> None:
    """Ends instances, and then their groups. For one run, it searches until it has found nothing new for a while."""
    enough = 1
    if cleanup.filter.run_id and not cleanup.dry_run:
        enough = _QUIET_SEARCHES
    quiet = 0
    try:
        for _ in polls(first_pause=1, longest_pause=1):
            before = len(cleanup.seen)
            leases_in_use = _end_instances(api, cleanup)
            _end_placement_groups(api, cleanup, leases_in_use)
            _end_groups(api, cleanup, leases_in_use)
            quiet = quiet + 1 if len(cleanup.seen) == before else 0
            if quiet == enough:
                return
    except AWS_ERRORS as error:
        cleanup.problems.append(f"{api.region} could not be searched. {explain(error)}")


def _end_instances(api: Api, cleanup: Cleanup) -> set[str | None]:
    """Ends the instances that it may, and gives the leases that still have one."""
    leases = set()
    for instance in api.find_instances(_ours(cleanup)):
        if instance["State"]["Name"] in ENDING:
            continue
        name, tags = instance["InstanceId"], tags_of(instance)
        # One at a time, since one bad id would spare all the others.
        if not cleanup.end(instance["InstanceType"], name, tags, partial(api.terminate, [name])):
            leases.add(tags.get(LEASE))
    return leases


def _end_groups(api: Api, cleanup: Cleanup, leases_in_use: set[str | None]) -> None:
    for group in api.find_groups(_ours(cleanup)):
        name, tags = group["GroupId"], tags_of(group)
        # The group may be held by an instance that the search did not show yet.
        delete = partial(api.delete_group, name, while_waiting=partial(_end_instances, api, cleanup))
        cleanup.end("security group", name, tags, delete, in_use=tags.get(LEASE) in leases_in_use)


def _end_placement_groups(api: Api, cleanup: Cleanup, leases_in_use: set[str | None]) -> None:
    try:
        groups = api.find_placement_groups(_ours(cleanup))
    except ClientError as error:
        if error_code(error) in DENIED:
            return  # a policy without the part for EFA lets none be made either
        raise
    for group in groups:
        name, tags = group["GroupName"], tags_of(group)
        delete = partial(api.delete_placement_group, name, while_waiting=partial(_end_instances, api, cleanup))
        cleanup.end("placement group", name, tags, delete, in_use=tags.get(LEASE) in leases_in_use)


def _ours(cleanup: Cleanup) -> FilterTypeDef:
    if cleanup.filter.run_id:
        return {"Name": f"tag:{RUN_ID}", "Values": [cleanup.filter.run_id]}
    return {"Name": "tag-key", "Values": [RUN_ID]}

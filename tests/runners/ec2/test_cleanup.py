from datetime import datetime, timedelta, timezone
from unittest import mock

from botocore.exceptions import ClientError
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.runners.aws.cleanup import Cleanup, CleanupFilter
from dlmatrix.runners.aws.tags import Tags
from dlmatrix.runners.ec2.cleanup import clean_region

NOW = datetime(2026, 6, 1, tzinfo=timezone.utc)


class Region:
    """An instance and its group for each lease. A search returns everything, whatever it asks for."""

    region = "here"

    def __init__(self, leases):
        self.instances, self.groups, self._protected = {}, {}, set()
        for number, (owner, instance_hours, group_hours, protected) in enumerate(leases):
            tags = Tags("run", str(number), owner, [], [])
            self.instances[str(number)] = tags.until(NOW + timedelta(hours=instance_hours))
            self.groups[str(number)] = tags.until(NOW + timedelta(hours=group_hours))
            if protected:
                self._protected.add(str(number))

    def find_instances(self, wanted):
        common = {"InstanceType": "c5.large", "State": {"Name": "running"}}
        return [{"InstanceId": name, "Tags": tags, **common} for name, tags in self.instances.items()]

    def find_groups(self, wanted):
        return [{"GroupId": name, "Tags": tags} for name, tags in self.groups.items()]

    def find_placement_groups(self, wanted):
        return []

    def terminate(self, ids):
        if self._protected & set(ids):
            raise ClientError({"Error": {"Code": "OperationNotPermitted"}}, "TerminateInstances")
        for name in ids:
            del self.instances[name]

    def delete_group(self, name, while_waiting):
        assert name not in self.instances, "this would wait a quarter of an hour, and fail"
        del self.groups[name]


HOURS = st.sampled_from([-1, 1])


@given(st.lists(st.tuples(st.sampled_from(["us", "them"]), HOURS, HOURS, st.booleans()), max_size=5), st.booleans())
def test_it_ends_all_of_ours_that_has_expired_and_nothing_else(leases, dry_run):
    region = Region(leases)
    cleanup = Cleanup("here", CleanupFilter("us", None, NOW), dry_run, lambda line: None)

    with mock.patch("dlmatrix.runners.ec2.cleanup.polls", return_value=range(9)):  # without the pauses
        clean_region(region, cleanup)

    refusals = 0
    for number, (owner, instance_hours, group_hours, protected) in enumerate(leases):
        is_due = owner == "us" and instance_hours < 0 and not dry_run
        refusals += is_due and protected
        assert (str(number) not in region.instances) == (is_due and not protected)
        assert (str(number) not in region.groups) == (is_due and not protected and group_hours < 0)
    assert len(cleanup.problems) == refusals

"""--reuse takes over a pass only while all that it rested on is the same."""


def test_reuse(lab, project):
    project.check("steady", "echo steady")
    project.check("edited", "true")

    def ran(*flags, **options):
        before = len(lab.instances)
        run = project.run("--reuse", *flags, **options)
        names = {check["name"] for check in project.result()["checks"] if not check["reused_from"]}
        assert len(lab.instances) - before == bool(names), run.stdout
        return names

    assert ran() == {"steady", "edited"}
    first = project.result()
    assert ran() == set()
    assert (project.result()["status"], project.result()["tested"]) == ("passed", first["tested"])
    assert project.outcome("steady")["reused_from"] == first["run_id"]
    assert project.log("steady").read_text() == "steady\n"

    (project.folder / "edited.sh").write_text("false")
    assert ran() == {"edited"}
    assert ran() == {"edited"}  # a failure is never reused
    assert ran("--check", "steady", "--instance-type", "m6i.2xlarge") == {"steady"}

    engine, name = lab.engine(), lab.publish("busybox", "toy:1", ecr=False)
    assert ran("--check", "steady", "--image", name) == set()  # the same digest, in another registry
    engine.run(f"docker commit $(docker create {name} true) {name} && docker push {name}")
    assert ran("--check", "steady", "--image", name) == {"steady"}

"""Everything with an effect: sessions, hosts, runtimes and clouds."""

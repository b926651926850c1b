"""bare_docker.py ADDRESS KEY IMAGE COUNT: the seconds that COUNT `docker run`s take over one open SSH connection."""

import socket
import sys
import time

import fabric


def main(address, key, image, count):
    with fabric.Connection(address, "ec2-user", connect_kwargs={"key_filename": key}) as connection:
        connection.open()
        # As dlmatrix does. Without it, each command would wait for a delayed acknowledgement.
        connection.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        started = time.monotonic()
        for _ in range(int(count)):
            channel = connection.transport.open_session()
            channel.exec_command(f"docker run --rm {image} true")
            if code := channel.recv_exit_status():
                raise SystemExit(f"docker run exited with code {code}")
        print(time.monotonic() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])

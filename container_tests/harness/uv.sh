#!/bin/sh
# A job's environment has a link to this script as bin/uv, and one to the real uv a folder above: see uv_wrapper.py.
case " $* " in
    *" pip "*)
        self=$(readlink "$0")
        start='import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), None, "__main__")'
        exec "${0%/*}/python" -I -c "$start" "${self%/container_tests/*}" container_tests.harness.uv_wrapper "$@"
        ;;
    *) exec "${0%/*}/../uv" "$@" ;;
esac

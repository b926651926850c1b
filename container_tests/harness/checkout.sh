#!/bin/sh
# checkout.sh [ORIGINAL]: makes the copy of a project in this folder a git checkout, for the tests that ask git.
# With the ORIGINAL checkout at hand, it borrows that one's history, and can change none of it. Otherwise the copy
# gets one commit and no tags, as a shallow clone has.
set -e
command -v git >/dev/null || exit 0
# Under a git hook, these would lead to the user's own repository.
# shellcheck disable=SC2046
unset $(git rev-parse --local-env-vars)
quiet_git() {
    git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c gc.auto=0 -c maintenance.auto=false "$@" >/dev/null 2>&1
}

if [ -n "$1" ] && quiet_git clone --template= --mirror --shared "$1" .git; then
    git config core.bare false
    git config --remove-section remote.origin
    if url=$(git -C "$1" config remote.origin.url); then
        git remote add origin "$url"
    fi
    git -C "$1" ls-files --stage -z | quiet_git update-index -z --index-info
    quiet_git update-index -q --refresh || true
else
    quiet_git init --template=
    quiet_git add --all --force
    quiet_git -c user.name=dlmatrix -c user.email=dlmatrix@invalid commit --allow-empty --no-gpg-sign --message=Copy
fi

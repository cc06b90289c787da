#!/bin/sh
# Moves a repository's refs, HEAD and index as the host's have moved, and keeps the sandbox's own
# commits. The working tree has been merged already, and is not touched. What it prints is for the
# user. The arguments are the git folder, and then the host's branch and HEAD, old and new. The
# input has a line "OLD NEW NAME" for each ref that moved. "-" stands for none. It exits
# with 75, having changed nothing, if it must wait.
set -u
export GIT_DIR="$1"
old_branch=$2 old_head=$3 new_branch=$4 new_head=$5
git rev-parse --git-dir >/dev/null || exit

value() { git rev-parse -q --verify "$1" || echo -; }
contains() { [ "$2" = - ] || git merge-base --is-ancestor "$2" "$1" 2>/dev/null; }
move() { git update-ref -m 'cubby sync' "$@" || failed=1; }

branch=$(git symbolic-ref -q HEAD || echo -)
head=$(value HEAD)
failed=0
for mark in index.lock MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD BISECT_LOG rebase-merge rebase-apply; do
    if [ -e "$GIT_DIR/$mark" ]; then
        echo "git is busy ($mark), so its branches stay until the next sync, and the host's changes show as uncommitted."
        exit 75
    fi
done

while read -r old new ref; do
    own=$(value "$ref")
    if [ "$own" = "$new" ] || { [ "$own" != "$old" ] && [ "$new" = - ]; }; then
        continue
    elif [ "$new" = - ]; then
        move --no-deref -d "$ref"
    elif [ "$own" = "$old" ] || [ "${ref#refs/remotes/}" != "$ref" ] || contains "$new" "$own"; then
        move "$ref" "$new"
    elif [ "${ref#refs/heads/}" != "$ref" ]; then
        move "refs/remotes/host/${ref#refs/heads/}" "$new"
    fi
done

# Or the host's commits would look like the sandbox's uncommitted work.
take_host_commits() {
    now=$(value HEAD)
    if contains "$now" "$new_head"; then
        return
    elif contains "$new_head" "$now" || [ "$now" = "$old_head" ]; then
        move HEAD "$new_head"
    elif tree=$(git merge-tree --write-tree "$now" "$new_head" 2>/dev/null) &&
        commit=$(git commit-tree -p "$now" -p "$new_head" -m "Merge the host's commits" "$tree"); then
        move HEAD "$commit"
    else
        echo "the host's commit $new_head was not merged, so its changes show as uncommitted."
    fi
}

if [ "$old_branch $old_head" = "$new_branch $new_head" ]; then
    :
elif [ "$old_branch" = "$new_branch" ] && [ "$branch $head" != "- $old_head" ]; then
    take_host_commits
elif [ "$branch" = "$old_branch" ] && { [ "$branch" != - ] || [ "$head" = "$old_head" ]; }; then
    if [ "$new_branch" = - ]; then
        move --no-deref HEAD "$new_head"
    else
        git symbolic-ref HEAD "$new_branch" || failed=1
    fi
elif [ "$branch" != "$new_branch" ]; then
    echo "the host has switched branches and the sandbox keeps its own, so the difference shows as uncommitted."
fi

now=$(value HEAD)
if [ "$now" != "$head" ] && [ "$now" != - ] && ! git read-tree -m -i "$head" "$now" 2>/dev/null; then
    git read-tree "$now" || failed=1
    [ "$head" = - ] || echo "what was staged is now unstaged."
fi
exit "$failed"

# shellcheck shell=bash
# A scheduled snapshot fails rather than fill the disk beneath an unmounted FOLDER.
require_mounts "$FOLDER" || exit

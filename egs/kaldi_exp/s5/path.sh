# shellcheck shell=bash source=egs/steps/set_path.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/../../steps/set_path.sh"

# shellcheck shell=bash
# PyTorch from conda-forge. TORCH_VERSION chooses the release, and TORCH its folder.

TORCH_VERSION=${TORCH_VERSION:-2.14}
export TORCH=${TORCH:-${XDG_CACHE_HOME:-$HOME/.cache}/bml/torch-$TORCH_VERSION}

# Call it before entering a namespace, which has no network. It waits for a fetch that is under way.
fetch_torch() {
  [[ ! -e $TORCH/installed && ${1:-} != --inside ]] && command -v micromamba >/dev/null || return 0
  mkdir -p "$(dirname "$TORCH")"
  {
    flock 9
    [[ ! -e $TORCH/installed ]] || return 0
    echo "Installing PyTorch $TORCH_VERSION from conda-forge in $TORCH." >&2
    # PyTorch's own tests import expecttest, which conda-forge lacks.
    if { [[ -x $TORCH/bin/torchrun ]] ||
      timeout 1200 micromamba create -qy -c conda-forge -p "$TORCH" "pytorch-cpu=$TORCH_VERSION" 'python>=3.11' numpy pip; } &&
      "$TORCH/bin/python" -m pip install -q --root-user-action ignore expecttest; then
      touch "$TORCH/installed"
    else
      echo "PyTorch could not be installed."
    fi >&2
  } 9>"$TORCH.lock"
}

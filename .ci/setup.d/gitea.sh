# Gitea, for the test that runs docs/tutorial.md. Only its own program joins PATH.
if [ ! -x "$TOOLS/gitea/bin/gitea" ]; then
    micromamba create --yes --quiet --prefix "$TOOLS/gitea" --override-channels --channel conda-forge gitea=1.25.5
fi
mkdir -p "$TOOLS/gitea/exposed"
ln -sf "$TOOLS/gitea/bin/gitea" "$TOOLS/gitea/exposed/gitea"
export PATH="$TOOLS/gitea/exposed:$PATH"

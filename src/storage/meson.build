host_sources += files(
  'image/catalog.c', 'image/host.c', 'image/host_packages.c',
  'image/image.c', 'image/layer.c', 'image/nixos.c', 'image/reference.c',
  'image/skeleton.c', 'image/stack.c',
  'layers/delta.c', 'layers/frozen.c',
  'layers/layers.c', 'layers/overlay.c', 'layers/usage.c',
  'project/apply.c', 'project/base.c', 'project/caution.c', 'project/changes.c',
  'project/changes_wire.c', 'project/credentials.c', 'project/hiding.c', 'project/host.c',
  'project/ignore.c', 'project/ledger.c', 'project/manifest.c', 'project/merge.c',
  'project/merged.c',
  'project/migrate.c', 'project/patch.c', 'project/refs.c', 'project/review.c', 'project/scan.c',
  'project/scanner.c', 'project/send.c', 'project/tokens.c', 'project/undo.c', 'project/view.c',
  'project/writer.c',
)
git_tool_sources = files(
  'project/tool/copy.c', 'project/tool/main.c', 'project/tool/merge.c', 'project/tool/patch.c',
  'project/tool/merged.c', 'project/tool/repository.c', 'project/tool/snapshot.c',
)
helper_programs += [['cubby-git', git_tool_sources, [dependency('libgit2', version: '>=1.1')]]]

image_tool_sources = files(
  'image/tool/credentials.c', 'image/tool/digest.c', 'image/tool/http.c', 'image/tool/login.c',
  'image/tool/main.c', 'image/tool/news.c', 'image/tool/oci.c', 'image/tool/tar.c',
  'image/tool/unpack.c',
)
image_tool_dependencies = [
  dependency('libarchive', version: '>=3.3.3'),
  dependency('libcrypto'),
  dependency('libcurl', version: '>=7.66'),
]
install_subdir('../../packaging/recipes', install_dir: get_option('datadir') / 'cubby')
helper_programs += [['cubby-image', image_tool_sources, image_tool_dependencies]]

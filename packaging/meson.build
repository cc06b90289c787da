# What is installed besides the programs.
data = get_option('datadir')
install_data('completions/cubby.bash', rename: 'cubby',
  install_dir: data / 'bash-completion/completions')
install_data('completions/_cubby', install_dir: data / 'zsh/vendor-completions')
install_data('completions/cubby.fish', install_dir: data / 'fish/vendor_completions.d')
install_subdir('apparmor', install_dir: data / 'cubby')
install_subdir('kubernetes', install_dir: data / 'cubby')
install_subdir('../plugin', install_dir: data / 'cubby')
install_subdir('../docs', install_dir: data / 'doc/cubby')
install_data('../README.md', '../CHANGELOG.md', '../SECURITY.md', '../LICENSE', install_dir: data / 'doc/cubby')
if meson.can_run_host_binaries()
  custom_target('man', output: 'cubby.1', capture: true, command: [cubby, 'generate', 'man'],
    env: { 'XDG_CONFIG_HOME': meson.current_build_dir(), 'HOME': meson.current_build_dir() },
    install: true, install_dir: get_option('mandir') / 'man1')
endif

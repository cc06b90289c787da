host_sources += files('frozen.c', 'layers.c', 'merge.c')

# zstd's own lies in a subfolder, and builds one library for one machine.
project('zstd', 'c', default_options: ['warning_level=0'])

decompressor_sources = []
foreach stem : ['common/debug', 'common/entropy_common', 'common/error_private', 'common/fse_decompress',
                'common/xxhash', 'common/zstd_common', 'decompress/huf_decompress', 'decompress/zstd_ddict',
                'decompress/zstd_decompress', 'decompress/zstd_decompress_block']
  decompressor_sources += f'lib/@stem@.c'
endforeach
compressor_sources = []
foreach stem : ['fse_compress', 'hist', 'huf_compress', 'zstd_compress', 'zstd_compress_literals',
                'zstd_compress_sequences', 'zstd_compress_superblock', 'zstd_double_fast', 'zstd_fast', 'zstd_lazy',
                'zstd_ldm', 'zstd_opt', 'zstd_preSplit']
  compressor_sources += f'lib/compress/@stem@.c'
endforeach

options = {
  'c_args': ['-DZSTD_DISABLE_ASM', '-DZSTD_TRACE=0', '-ffunction-sections', '-fdata-sections'],
  'override_options': ['optimization=2', 'b_sanitize=none'],
}
headers = include_directories('lib', is_system: true)
decompressor_dep = declare_dependency(include_directories: headers,
  link_with: static_library('zstd_decompressor', decompressor_sources, pic: true, kwargs: options))
native_dep = declare_dependency(include_directories: headers,
  link_with: static_library('zstd_native', decompressor_sources, compressor_sources, native: true, kwargs: options))

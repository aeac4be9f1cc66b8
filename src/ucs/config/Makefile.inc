libweft_la_SOURCES += \
    src/ucs/config/config.cc src/ucs/config/config.h \
    src/ucs/config/machine.cc src/ucs/config/machine.h \
    src/ucs/config/openucx_names.cc src/ucs/config/openucx_names.h \
    src/ucs/config/print.cc \
    src/ucs/config/secret.cc src/ucs/config/secret.h \
    src/ucs/config/setting.cc src/ucs/config/setting.h \
    src/ucs/config/sources.cc src/ucs/config/sources.h \
    src/ucs/config/text_file.cc src/ucs/config/text_file.h

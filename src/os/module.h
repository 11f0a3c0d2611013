#ifndef PIN_OS_MODULE_H
#define PIN_OS_MODULE_H

/* Makes dlclose() leave this code in memory, where workers, thread-exit hooks and the driver's
 * callbacks will still run it. That matters for the static library inside somebody's plug-in. */
void pin_keep_module_loaded(void);

#endif

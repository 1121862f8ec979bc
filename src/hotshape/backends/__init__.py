"""Space, default, build and launch for each kind of device. A back end is imported only when it is used."""

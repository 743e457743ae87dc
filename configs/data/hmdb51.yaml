format: hmdb51
flip: true

format: charades
flip: true

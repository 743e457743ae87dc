format: kinetics
flip: true

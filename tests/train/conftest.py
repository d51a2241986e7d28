from histocaps.train.engine.backend import start

start()

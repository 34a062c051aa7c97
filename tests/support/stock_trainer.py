"""Training through onert's own Python package, with no set-up. It runs in the child process."""


def train_as_it_is(path, x, y, steps):
    from onert.experimental import train

    session, losses = train.session(path).session, []
    session.train_prepare()
    for _ in range(steps):
        session.train_set_input(0, x)
        session.train_set_expected(0, y)
        session.train(True)
        losses.append(session.train_get_loss(0))
    return losses

import stackwire
from stackwire import Context, Entity, Secret, Unit


class Login(Entity, type="local.login"):
    user: str
    password: Secret


class LoginUnit(Unit, type="local.login"):
    """A user name, with a password that is generated once and then kept."""

    class Args(stackwire.Args):
        user: str = "admin"
        """Who logs in."""

    class Outputs(stackwire.Outputs):
        login: Login


def program(ctx: Context[LoginUnit]) -> LoginUnit.Outputs:
    ctx.status("user", ctx.args.user)
    return LoginUnit.Outputs(login=Login(user=ctx.args.user, password=ctx.generated("password")))

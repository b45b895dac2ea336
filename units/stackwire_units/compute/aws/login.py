from stackwire import Context
from stackwire.compute.aws import AWS, AwsLoginStep
from stackwire.contract.provider import login_settings
from stackwire_units.aws import aws_client
from stackwire_units.kit import provider_settings


def program(ctx: Context[AwsLoginStep]) -> AwsLoginStep.Outputs:
    args = ctx.args
    login = {"accessKey": args.access_key, "secretKey": args.secret_key, "profile": args.profile}
    given = {} if ctx.is_offline else login
    settings = provider_settings(ctx, AWS, {"region": args.region}, given)
    if not ctx.is_offline:
        with aws_client("sts", args.region, login_settings(settings)) as sts:
            account = sts.get_caller_identity()["Account"]
        # In another account every machine would seem to be gone, and would be made a second time.
        place = f"{account} in {args.region}"
        ctx.identify({"account": place}, place)
        ctx.status("account", place)
    return AwsLoginStep.Outputs(settings=settings)

from stackwire import Context
from stackwire.k8s import HelmReleaseUnit, Namespaced
from stackwire_units.k8s.chart_wires import install_wired_release
from stackwire_units.kit import HelmRelease, Placement


def program(ctx: Context[HelmReleaseUnit]) -> HelmReleaseUnit.Outputs:
    args = ctx.args
    place = Placement.chosen(ctx)
    release = HelmRelease(
        name=args.name or ctx.id,
        chart=ctx.folder / args.path.expanduser() if args.path else str(args.chart),
        repository=args.repository,
        version=args.version,
        values=args.values,
        values_files=[ctx.folder / file.expanduser() for file in args.values_files or ()],
        secret_values=args.secret_values,
        wait=args.wait,
        patience=args.patience,
    )
    install_wired_release(ctx, place, release)
    ctx.status("chart", f"{args.chart} {args.version}" if args.chart else str(args.path))
    return HelmReleaseUnit.Outputs(release=Namespaced(**place.located(release.name)))

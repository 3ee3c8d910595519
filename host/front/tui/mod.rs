pub async fn run(_: super::setup::Setup, _: super::args::AgentArgs) -> anyhow::Result<super::Exit> {
    anyhow::bail!("unfinished")
}

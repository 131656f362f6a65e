import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type Daemon, startDaemon } from '../process/daemon.js'
import { HOST, reservePort } from '../process/ports.js'
import { scratchFolder } from '../process/scratch.js'
import { run } from '../process/supervised.js'
import { install } from '../programs/install.js'
import type { Program } from '../programs/program.js'

export interface Sample {
  metric: Record<string, string>
  value: number
}

export interface PrometheusServer extends Daemon {
  url: string
  host: string
  port: number
  /** Evaluates an instant query. Rejects if Prometheus refuses it. */
  query(promql: string): Promise<Sample[]>
}

/** File contents by name. */
type Files = Record<string, string>

interface QueryReply {
  error?: string
  data?: { result: { metric: Record<string, string>; value: [number, string] }[] }
}

/** conda-forge's build has no promtool. */
const PROMETHEUS: Program = {
  name: 'prometheus',
  binary: 'prometheus',
  image: 'prom/prometheus:v2.55.1',
  debian: ['prometheus'],
  brew: 'prometheus',
}

async function folderWith(files: Files): Promise<string> {
  const folder = scratchFolder('prometheus')
  for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), text)
  return folder
}

/** Starts Prometheus with a configuration (YAML or an object), beside the `files` that it names. */
export async function startPrometheus(config: string | object, files: Files = {}): Promise<PrometheusServer> {
  const installation = await install(PROMETHEUS)
  const port = await reservePort()
  const text = typeof config === 'string' ? config : JSON.stringify(config)
  const folder = await folderWith({ ...files, 'prometheus.yml': text })
  const daemon = await startDaemon(installation, {
    argv: [
      'prometheus',
      `--config.file=${folder}/prometheus.yml`,
      `--storage.tsdb.path=${folder}/data`,
      `--web.listen-address=${HOST}:${port}`,
    ],
    ready: /Server is ready to receive web requests/,
  })
  const url = `http://${HOST}:${port}`

  async function query(promql: string): Promise<Sample[]> {
    const response = await fetch(`${url}/api/v1/query?${new URLSearchParams({ query: promql })}`)
    const { data, error } = (await response.json()) as QueryReply
    if (!data) throw new Error(`Prometheus refused ${promql}: ${error}`)
    return data.result.map(({ metric, value }) => ({ metric, value: Number(value[1]) }))
  }

  return { ...daemon, url, host: HOST, port, query }
}

/** Runs promtool in a folder that holds `files`, and returns its output. Rejects with it on failure. */
export async function promtool(
  args: string[],
  options: { files?: Files; input?: string } = {},
): Promise<string> {
  const folder = await folderWith({ ...options.files, '.input': options.input ?? '' })
  return run(await install(PROMETHEUS), [
    'sh',
    '-c',
    'cd "$0" && exec promtool "$@" <.input',
    folder,
    ...args,
  ])
}

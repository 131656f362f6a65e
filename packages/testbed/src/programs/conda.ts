import { join } from 'node:path'
import { fetchOnce } from './fetch-folder.js'
import { exec, onHost, which } from './host.js'
import type { Route } from './program.js'

export const condaRoute: Route = {
  offers: async (program) => program.conda !== undefined && which('micromamba') !== undefined,
  async install(program) {
    const root = await fetchOnce('conda', program, (folder) =>
      exec('micromamba', ['create', '-qy', '-p', folder, '-c', 'conda-forge', `${program.conda}`]),
    )
    return { ...onHost(program, [join(root, 'bin')]), root }
  },
}

import { hostname } from 'node:os'

/** What an operator knows this process by. */
export const INSTANCE_NAME = `${hostname()}:${process.pid}`
